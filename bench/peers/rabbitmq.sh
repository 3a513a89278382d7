#!/usr/bin/env bash
# A real RabbitMQ to compare against, on loopback only (Linux; login guest/guest).
#   rabbitmq.sh start DIR [PORT]   install into DIR if absent, run, wait until ready
#   rabbitmq.sh stop DIR           stop the broker and its epmd, and remove the data
# Ports: AMQP PORT (default 5672), management PORT+10000, distribution PORT+20000,
# epmd PORT+15000. `start` also writes DIR/rabbitmqctl, a CLI bound to this node.
set -euo pipefail
# shellcheck source-path=SCRIPTDIR source=common.sh
source "$(dirname "$0")/common.sh"
PORT=${3:-5672}

live() {
  local pid
  pid=$(cat "$DIR/$1.pid" 2>/dev/null) &&
    [[ $(readlink "/proc/$pid/exe") == "$DIR"/env/* ]] && echo "$pid"
}
stop() { discard data broker epmd; }
if [[ $1 == stop ]]; then stop; exit; fi

require_port_between "$PORT" 1 45535
[[ $DIR != *[[:space:]]* ]] || die "RabbitMQ's launcher cannot handle spaces in DIR"
if live broker >/dev/null; then die "already running from $DIR"; fi
stop # an epmd left behind by a crashed broker
HTTP=$((PORT + 10000)) DIST=$((PORT + 20000)) EPMD=$((PORT + 15000))
require_free_ports "$PORT" "$HTTP" "$DIST" "$EPMD"
mkdir -p "$DIR/data"
SBIN=$DIR/env/lib/rabbitmq/sbin
[[ -x $SBIN/rabbitmq-server ]] ||
  micromamba create -q -y -p "$DIR/env" -c conda-forge rabbitmq-server=4.2.5 >&2

echo '[rabbitmq_management].' >"$DIR/enabled_plugins"
cat >"$DIR/rabbitmq.conf" <<CONF
listeners.tcp.1 = 127.0.0.1:$PORT
management.tcp.ip = 127.0.0.1
management.tcp.port = $HTTP
distribution.listener.interface = 127.0.0.1
CONF
# One environment for the broker and the CLI. HOME keeps the Erlang cookie under DIR.
# The CLI opens a distribution port too and ignores ERL_FLAGS, so it gets its own copy.
ERL='-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}'
ENV=(env PATH="$DIR/env/bin:/usr/bin:/bin" HOME="$DIR/data" LC_ALL=C.UTF-8
  ERL_EPMD_ADDRESS=127.0.0.1 ERL_EPMD_PORT="$EPMD" ERL_CRASH_DUMP="$DIR/erl_crash.dump"
  ERL_FLAGS="$ERL" RABBITMQ_CTL_ERL_ARGS="$ERL"
  RABBITMQ_NODENAME=rabbit@localhost RABBITMQ_DIST_PORT="$DIST"
  RABBITMQ_CONFIG_FILE="$DIR/rabbitmq.conf" RABBITMQ_ENABLED_PLUGINS_FILE="$DIR/enabled_plugins"
  RABBITMQ_MNESIA_BASE="$DIR/data" RABBITMQ_LOG_BASE="$DIR/log")
printf '#!/usr/bin/env bash\nexec %s"$@"\n' "$(printf '%q ' "${ENV[@]}" "$SBIN/rabbitmqctl")" >"$DIR/rabbitmqctl"
chmod +x "$DIR/rabbitmqctl"

trap stop EXIT # a failed or interrupted start leaves nothing running
"${ENV[@]}" epmd -port "$EPMD" </dev/null >"$DIR/epmd.out" 2>&1 &
echo $! >"$DIR/epmd.pid"
# RUNNING_UNDER_SYSTEMD only makes the launcher exec the VM, so $! is the broker itself.
"${ENV[@]}" RUNNING_UNDER_SYSTEMD=true "$SBIN/rabbitmq-server" </dev/null >"$DIR/broker.out" 2>&1 &
echo $! >"$DIR/broker.pid"
for _ in {1..240}; do
  sleep 0.5
  kill -0 $! 2>/dev/null || break
  if listening "$PORT" && listening "$HTTP"; then
    trap - EXIT
    echo "ADDRESS=amqp://guest:guest@127.0.0.1:$PORT/"
    echo "SERVER_PID=$!"
    exit
  fi
done
tail -n 20 "$DIR/broker.out" >&2
die "the broker did not become ready; see $DIR/log"
