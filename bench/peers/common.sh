# shellcheck shell=bash
# What the peer scripts share. Each defines `live NAME`, which prints the pid in DIR/NAME.pid
# only while it still runs from DIR, since pids get reused.
die() { echo "${0##*/}: $*" >&2; exit 1; }
[[ $# -ge 2 && -n $2 && $1 =~ ^(start|stop)$ ]] || die "usage: start DIR [PORT] | stop DIR"
[[ ${FLUSH:-} =~ ^(sync)?$ ]] || die "FLUSH must be sync or unset"
DIR=$(realpath -m "$2")

# Asks the kernel's socket table, so that no stranger's port is ever dialled.
listening() { grep -qs ":$(printf %04X "$1") 0*:0000 0A" /proc/net/tcp /proc/net/tcp6; }

require_port_between() { # PORT LOWEST HIGHEST
  if ! [[ $1 =~ ^[1-9][0-9]{0,4}$ ]] || (($1 < $2 || $1 > $3)); then die "PORT must be $2..$3"; fi
}

require_free_ports() {
  local port
  for port; do ! listening "$port" || die "port $port is in use"; done
}

# discard DATA NAME... kills the named processes and removes DIR/DATA. With the data going,
# a clean stop would only cost time.
discard() {
  local name pid
  for name in "${@:2}"; do
    if pid=$(live "$name"); then
      kill -KILL "$pid"
      for _ in {1..100}; do kill -0 "$pid" 2>/dev/null || break; sleep 0.1; done
    fi
    rm -f "$DIR/$name.pid"
  done
  rm -rf "${DIR:?}/${1:?}"
}
