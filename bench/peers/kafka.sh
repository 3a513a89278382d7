#!/usr/bin/env bash
# A real Apache Kafka to compare against, on loopback only (Linux; needs Java 17+ and Maven).
#   kafka.sh start DIR [PORT]   install into DIR if absent, run one KRaft node, wait until ready
#   kafka.sh stop DIR           stop it, and remove the data
# Ports: clients PORT (default 9092), controller PORT+1. FLUSH=sync fsyncs every append
# (default: Kafka's own, no fsync). Kafka's tools run as, for example:
#   java -cp 'DIR/libs/*' org.apache.kafka.tools.TopicCommand --bootstrap-server ADDRESS --list
# A deleted topic's files go at once, so that removing them does not disturb a later run.
set -euo pipefail
# shellcheck source-path=SCRIPTDIR source=common.sh
source "$(dirname "$0")/common.sh"
PORT=${3:-9092}

live() {
  local pid
  pid=$(cat "$DIR/$1.pid" 2>/dev/null) &&
    grep -qszxF "$DIR/server.properties" "/proc/$pid/cmdline" && echo "$pid"
}
stop() { discard data broker; }
if [[ $1 == stop ]]; then stop; exit; fi

require_port_between "$PORT" 1 65534
if live broker >/dev/null; then die "already running from $DIR"; fi
CTRL=$((PORT + 1))
require_free_ports "$PORT" "$CTRL"
mkdir -p "$DIR"
cd "$DIR"
if [[ ! -d libs ]]; then
  dep() { echo "<dependency><groupId>$1</groupId><artifactId>$2</artifactId><version>$3</version></dependency>"; }
  cat >pom.xml <<POM
<project><modelVersion>4.0.0</modelVersion>
<groupId>peer</groupId><artifactId>kafka</artifactId><version>0</version><dependencies>
$(dep org.apache.kafka kafka_2.13 4.4.0; dep org.apache.kafka kafka-tools 4.4.0)
$(dep org.slf4j slf4j-simple 1.7.36)
</dependencies></project>
POM
  mvn -B -q dependency:copy-dependencies -DoutputDirectory=libs.part >&2
  mv libs.part libs
fi
cat >server.properties <<CONF
process.roles=broker,controller
node.id=1
listeners=PLAINTEXT://127.0.0.1:$PORT,CONTROLLER://127.0.0.1:$CTRL
advertised.listeners=PLAINTEXT://127.0.0.1:$PORT
controller.listener.names=CONTROLLER
controller.quorum.voters=1@127.0.0.1:$CTRL
log.dirs=data
offsets.topic.replication.factor=1
group.initial.rebalance.delay.ms=0
offsets.topic.num.partitions=1
log.initial.task.delay.ms=500
log.segment.delete.delay.ms=500
${FLUSH:+log.flush.interval.messages=1}
CONF
# The heap, and the collector settings that Kafka's own launcher uses. No JMX agent.
JAVA=(java -cp 'libs/*' -Xms2g -Xmx2g -XX:+UseG1GC -XX:MaxGCPauseMillis=20
  -XX:InitiatingHeapOccupancyPercent=35 -XX:+ExplicitGCInvokesConcurrent)
[[ -f data/meta.properties ]] ||
  "${JAVA[@]}" kafka.tools.StorageTool format -t c2lsdC1rYWZrYS1wZWVyMQ -c server.properties >format.out 2>&1 ||
  die "formatting failed; see $DIR/format.out"

trap stop EXIT # a failed or interrupted start leaves nothing running
"${JAVA[@]}" kafka.Kafka "$DIR/server.properties" </dev/null >broker.out 2>&1 &
echo $! >broker.pid
for _ in {1..240}; do
  sleep 0.5
  kill -0 $! 2>/dev/null || break
  if grep -q 'Kafka Server started' broker.out; then
    trap - EXIT
    echo "ADDRESS=127.0.0.1:$PORT"
    echo "SERVER_PID=$!"
    exit
  fi
done
tail -n 20 broker.out >&2
die "the broker did not become ready; see $DIR/broker.out"
