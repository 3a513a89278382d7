#!/usr/bin/env bash
# A real NATS JetStream to compare against, on loopback only (Linux; needs Go).
#   nats.sh start DIR [PORT]   install into DIR if absent, run, wait until ready
#   nats.sh stop DIR           stop the server, and remove the data
# PORT defaults to 4222. FLUSH=sync makes file streams fsync every write
# (default: NATS's own, every 2 minutes).
set -euo pipefail
# shellcheck source-path=SCRIPTDIR source=common.sh
source "$(dirname "$0")/common.sh"
PORT=${3:-4222}

live() {
  local pid
  pid=$(cat "$DIR/$1.pid" 2>/dev/null) &&
    [[ $(readlink "/proc/$pid/exe") == "$DIR"/nats-server* ]] && echo "$pid"
}
stop() { discard data server; }
if [[ $1 == stop ]]; then stop; exit; fi

require_port_between "$PORT" 1 65535
if live server >/dev/null; then die "already running from $DIR"; fi
[[ -x $DIR/nats-server ]] || GOBIN=$DIR go install github.com/nats-io/nats-server/v2@v2.15.3
cd "$DIR"
cat >nats.conf <<CONF
listen: "127.0.0.1:$PORT"
jetstream {
  store_dir: data
  ${FLUSH:+sync_interval: always}
}
CONF

trap stop EXIT # a failed or interrupted start leaves nothing running
./nats-server -c nats.conf </dev/null >server.out 2>&1 &
echo $! >server.pid
for _ in {1..600}; do
  sleep 0.2
  kill -0 $! 2>/dev/null || break
  if grep -q 'Server is ready' server.out; then
    trap - EXIT
    echo "ADDRESS=nats://127.0.0.1:$PORT"
    echo "SERVER_PID=$!"
    exit
  fi
done
tail -n 20 server.out >&2
die "the server did not become ready; see $DIR/server.out"
