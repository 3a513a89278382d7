#!/usr/bin/env bash
# A real Apache RocketMQ to compare against, on loopback only (Linux; needs Java 17, mvn and cc; no login).
#   rocketmq.sh start DIR [PORT]   install into DIR if absent, run, wait until ready
#   rocketmq.sh stop DIR           stop the broker and the name server, and remove the data
# FLUSH=sync makes the broker fsync before it answers a send (default: async, as RocketMQ ships).
# Ports: name server PORT (default 9876), broker PORT+1035 (VIP channel 2 below it, replication
# 1 above), proxy gRPC PORT-1795, proxy remoting PORT-1796. The last three have no bind setting,
# and the name server keeps dialling itself at the machine's outer address, so a preloaded library
# binds to 127.0.0.1 in place of the wildcard and refuses to connect outside loopback.
# `start` also writes DIR/mqadmin, a CLI bound to this name server (it exits 0 even when it fails).
# Always give clients the name server's address: without one they look up a public host.
set -euo pipefail
# shellcheck source-path=SCRIPTDIR source=common.sh
source "$(dirname "$0")/common.sh"
PORT=${3:-9876} FLUSH=${FLUSH:-async} VERSION=5.5.1

live() {
  local pid
  pid=$(cat "$DIR/$1.pid" 2>/dev/null) &&
    grep -qszxF -- "-Duser.home=$DIR" "/proc/$pid/cmdline" && echo "$pid"
}
stop() { discard store proxy namesrv; }
if [[ $1 == stop ]]; then stop; exit; fi

require_port_between "$PORT" 2820 64499
[[ $DIR != *[[:space:]:\\]* ]] || die "DIR must hold no space, colon or backslash"
if live proxy >/dev/null; then die "already running from $DIR"; fi
stop # a name server left behind by a crashed broker
BROKER=$((PORT + 1035)) GRPC=$((PORT - 1795)) REMOTING=$((PORT - 1796))
require_free_ports "$PORT" "$BROKER" $((BROKER - 2)) $((BROKER + 1)) "$GRPC" "$REMOTING"
mkdir -p "$DIR/conf"
cd "$DIR"
if [[ ! -d lib ]]; then
  dep="<dependency><groupId>org.apache.rocketmq</groupId><artifactId>rocketmq-%s</artifactId><version>$VERSION</version></dependency>"
  # shellcheck disable=SC2059
  echo "<project><modelVersion>4.0.0</modelVersion><groupId>peer</groupId><artifactId>peer</artifactId>
<version>1</version><dependencies>$(printf "$dep" namesrv broker proxy tools)</dependencies></project>" >pom.xml
  mvn -B -q dependency:copy-dependencies -DincludeScope=runtime -DoutputDirectory=lib.new >&2
  mv lib.new lib
fi
cc -shared -fPIC -o loopback.so -xc - <<'C'
#include <errno.h>
#include <netinet/in.h>
#include <sys/syscall.h>
#include <unistd.h>
int bind(int fd, const struct sockaddr *addr, socklen_t len) {
  struct sockaddr_in *in = (struct sockaddr_in *)addr;
  if (in->sin_family == AF_INET && !in->sin_addr.s_addr) in->sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  return syscall(SYS_bind, fd, addr, len);
}
int connect(int fd, const struct sockaddr *addr, socklen_t len) {
  struct sockaddr_in *in = (struct sockaddr_in *)addr;
  if (in->sin_family == AF_INET && ntohl(in->sin_addr.s_addr) >> 24 != 127) return errno = ENETUNREACH, -1;
  return syscall(SYS_connect, fd, addr, len);
}
C

printf '%s\n' bindAddress=127.0.0.1 "listenPort=$PORT" >conf/namesrv.conf
printf '%s\n' {bindAddress,brokerIP1,brokerIP2}=127.0.0.1 "listenPort=$BROKER" "haListenPort=$((BROKER + 1))" \
  brokerName=broker-a "namesrvAddr=127.0.0.1:$PORT" "storePathRootDir=$DIR/store" "flushDiskType=${FLUSH^^}_FLUSH" \
  {autoCreateTopicEnable,autoCreateSubscriptionGroup,enablePropertyFilter,traceTopicEnable,recallMessageEnable}=true \
  >conf/broker.conf
echo "{\"proxyMode\":\"local\",\"localServeAddr\":\"127.0.0.1\",\"grpcServerPort\":$GRPC,\"remotingListenPort\":$REMOTING}" \
  >conf/rmq-proxy.json
# One environment for the servers and the CLI. user.home keeps the logs under DIR.
JAVA=(env ROCKETMQ_HOME="$DIR" RMQ_PROXY_HOME="$DIR" NAMESRV_ADDR="127.0.0.1:$PORT" LD_PRELOAD="$DIR/loopback.so"
  java -Duser.home="$DIR" -Djava.net.preferIPv4Stack=true -Djdk.net.hosts.file=/etc/hosts -cp "$DIR/lib/*"
  --add-opens=java.base/{java.nio,sun.nio.ch,jdk.internal.ref}"=ALL-UNNAMED")
LOG=-Drmq.logback.configurationFile=rmq
printf '#!/usr/bin/env bash\nexec %s"$@"\n' "$(printf '%q ' "${JAVA[@]}" "$LOG.tools.logback.xml" \
  -XX:TieredStopAtLevel=1 org.apache.rocketmq.tools.command.MQAdminStartup)" >mqadmin
chmod +x mqadmin

run() { # NAME, then Java's arguments
  "${JAVA[@]}" "$LOG.$1.logback.xml" "${@:2}" </dev/null >"$1.out" 2>&1 &
  echo $! >"$1.pid"
}
await() { # TEXT in FILE, for as long as the newest server lives
  for _ in {1..360}; do
    sleep 0.5
    if grep -qs "$1" "$2"; then return; fi
    kill -0 $! 2>/dev/null || break
  done
  tail -n 20 ./*.out >&2
  die "RocketMQ did not become ready; see $DIR/logs"
}
trap stop EXIT # a failed or interrupted start leaves nothing running
rm -f logs/rocketmqlogs/namesrv.log
run namesrv -Xmx256m org.apache.rocketmq.namesrv.NamesrvStartup -c conf/namesrv.conf
await 'boot success' namesrv.out
run proxy -Xms2g -Xmx2g org.apache.rocketmq.proxy.ProxyStartup # the broker runs inside it
await 'startup successfully' proxy.out
await 'new broker registered' logs/rocketmqlogs/namesrv.log # routes appear up to 10 s later
trap - EXIT
echo "ADDRESS=127.0.0.1:$PORT"
echo "BROKER_ADDRESS=127.0.0.1:$BROKER"
echo "SERVER_PID=$!"
