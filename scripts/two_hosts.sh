# shellcheck shell=bash disable=SC2034
# Builds two network namespaces that stand for two hosts. Four rate-limited veth pairs (a0 to a3)
# are the rails between them, and one unlimited pair (open0) carries everything else.

readonly RAILS=4 RAIL_MEGABITS=400 ROOT=10.77.9.1:29600
PATH=$PATH:/usr/sbin:/sbin

die() {
  echo "${0##*/}: $*" >&2
  exit 2
}

# isolate ARGUMENT... restarts the calling script in new namespaces, and builds the network there.
# The links, files and processes that the script then makes all end when the script does.
isolate() {
  if [[ $$ != 1 || -z ${TWO_HOSTS_ARE_ISOLATED-} ]]; then
    local unshare=(unshare --user --map-root-user --net --mount --pid --mount-proc --kill-child)
    "${unshare[@]}" true || die "this needs unprivileged user namespaces, or root"
    TWO_HOSTS_ARE_ISOLATED=1 exec "${unshare[@]}" bash "$0" "$@"
  fi
  trap 'exit 2' INT TERM
  trap 'die "could not build the network: it needs iproute2 and the veth and tbf modules"' EXIT
  build_network
  trap - EXIT
}

# Runs a command in the network namespace of rank $1.
on() { nsenter --net="/run/netns/rank$1" "${@:2}"; }

# Joins the namespaces by a link that is called $1 at both ends, on subnet number $2.
add_link() {
  on 0 ip link add "$1" type veth peer name "$1" netns rank1
  for rank in 0 1; do
    on $rank ip address add "10.77.$2.$((rank + 1))/24" dev "$1"
    on $rank ip link set "$1" up
  done
}

# Waits until every link is up at both ends.
# libfabric skips a link until the kernel marks it as running, which can take a second.
await_links() {
  local up
  for _ in {1..100}; do
    up=$({ on 0 ip -brief link && on 1 ip -brief link; } | awk '$2 == "UP"' | wc -l)
    ((up < 2 * (RAILS + 1))) || return 0
    sleep 0.1
  done
  return 1
}

# shape RAIL MEGABITS limits the rail's speed in both directions. The queue is large enough for all
# the data that can be in flight, so the limit drops no packet.
shape() {
  local rank
  for rank in 0 1; do
    on $rank tc qdisc replace dev "a$1" root tbf rate "$2mbit" burst 128kb limit 16mb
  done
}

# swallow RAIL RANK silently drops everything that the rank sends on the rail. The frames get a
# wrong MAC address, so the other end discards them. TCP would be told of a drop in a local queue.
swallow() {
  on "$2" ip neighbour replace "10.77.$1.$((2 - $2))" dev "a$1" lladdr 02:00:00:00:00:00 nud permanent
}

# mend RAIL brings the rail's link up at both ends, and undoes `swallow`.
mend() {
  local rank
  for rank in 0 1; do
    on $rank ip link set "a$1" up
    on $rank ip neighbour flush nud all dev "a$1"
  done
}

build_network() {
  mount -t tmpfs tmpfs /run
  for rank in 0 1; do
    ip netns add rank$rank
    on $rank ip link set lo up
  done
  add_link open0 9
  local i
  all_rails=''
  for ((i = 0; i < RAILS; i++)); do
    add_link "a$i" "$i"
    shape "$i" $RAIL_MEGABITS
    all_rails+=${all_rails:+,}a$i
  done
  await_links
}
