# shellcheck shell=bash
# Runs jobs under real NCCL with their traffic forced through Weft, and audits the logs.
# The caller sets `checker`, `nccl`, its `version` and `cudart`, and what running.sh needs. The
# caller also puts the plugin on the library path.

# shellcheck source=tests/nccl/running.sh
source "$(dirname "${BASH_SOURCE[0]}")/running.sh"
: "${checker:?}" "${nccl:?}" "${cudart:?}"

export NCCL_NET_PLUGIN=weft NCCL_NET=Weft NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=INIT,NET
unset NCCL_PROTO WEFT_RAILS WEFT_WORKERS

launcher=() # The command that starts the checker, such as tests/nccl/run with its options.

# logged PATTERN succeeds if a line of the current case's NCCL logs matches the pattern.
logged() {
  grep -qs -- "$1" "$here"/nccl.*.log || {
    echo "no log line says: $1"
    return 1
  }
}

# audit LEAST-BYTES checks the current case's logs. NCCL must have routed every channel between
# hosts through Weft, and Weft must have counted at least that many bytes at both ends, some on
# every rail.
audit() {
  awk -v least="$1" '
    function refuse(why) { print "audit: " why; bad = 1 }
    /Channel .* via NET/ { channels++; if ($0 !~ /via NET\/Weft\//) refuse("another route: " $0) }
    /NET\/Weft closed (send|receive) connection/ {
      side = /closed send/ ? "sent" : "received"
      parts = split($0, part, "; rail ")
      for (i = 2; i <= parts; i++) {
        split(part[i], word, " ")
        rail[word[1]] += word[3]
        total[side] += word[3]
      }
    }
    END {
      if (!channels) refuse("NCCL logged no channel between hosts")
      if (total["sent"] < least || total["received"] < least) refuse("expected " least " bytes")
      for (number in rail) if (!rail[number]) refuse("rail " number " carried nothing")
      printf "%d channels; Weft sent %.0f bytes and received %.0f\n",
        channels, total["sent"], total["received"]
      exit bad
    }' "$here"/nccl.*.log
}

check() { "${launcher[@]}" "$checker" --nccl "$nccl" --cudart "$cudart" "$@"; }

# audited SCENARIO [OPTION...] runs the checker, and audits the logs against the bytes that it moved.
audited() {
  local report collective sends
  report=$(check "$@") || return
  echo "$report"
  read -r _ collective _ _ _ _ sends _ < <(grep '^checked ' <<<"$report")
  # The flags of LL and LL128 add bytes, so a higher count shows that NCCL used the protocol asked for.
  case ${NCCL_PROTO:-} in
    LL) collective=$((collective * 2)) ;;
    LL128) collective=$((collective * 16 / 15)) ;;
  esac
  audit $((collective + sends))
}

# fails_saying PATTERN COMMAND... succeeds if the command fails and its output matches the pattern.
fails_saying() {
  local said
  said=$("${@:2}" 2>&1) && return 1
  echo "$said"
  grep -q "$1" <<<"$said"
}

# tcp_protocol_cases [OPTION...] runs the collectives over TCP with NCCL's Simple and LL protocols,
# on one rail and on three, and checks that LL128 is refused. The options go to the checker.
tcp_protocol_cases() {
  local protocol
  for protocol in Simple LL; do
    NCCL_PROTO=$protocol run_case "tcp-$protocol-1-rail" audited collectives "$@"
    NCCL_PROTO=$protocol WEFT_RAILS=lo,lo,lo WEFT_STRIPE_MIN=16K \
      run_case "tcp-$protocol-3-rails" audited_on_three_rails "$@"
  done
  NCCL_PROTO=LL128 run_case tcp-refuses-LL128 refuses_ll128
}

# Weft refuses LL128 on TCP. NCCL's own sockets would give wrong sums with LL128 too, so NCCL must
# not fall back to them. NCCL's log goes to a file here,
# so the refusal must also appear on standard error.
refuses_ll128() (
  unset NCCL_NET
  fails_saying '^NET/Weft connect failed: .*LL128.*Remedy' check collectives &&
    logged 'WARN NET/Weft .*LL128.*Remedy' && logged 'Using network Weft'
)

audited_on_three_rails() { audited collectives "$@" && logged 'rail 2 lo'; }

# abort_case NAME COMMAND... is run_case, for a case in which a rank aborts with transfers open.
abort_case() {
  if [[ ${version:?} == 2.2[345].* ]]; then
    skip_case "$1" "in NCCL 2.23 to 2.25, ncclCommAbort waits for open transfers, on any network"
  else
    run_case "$@"
  fi
}

aborts_in_flight() { audited abort "$@" && logged 'reopened its ingress'; }

# NCCL 2.23 to 2.25 cannot abort after a network error, and 2.18, 2.26 and 2.27 never report one.
# Weft must end the process under those releases. Under the others, the program
# must see the error and abort.
notices_a_killed_rank() {
  local -x WEFT_PEER_TIMEOUT=5
  case ${version:?} in
    2.18.* | 2.2[3-7].*) is_ended_by_weft killed-rank ;;
    *) check killed-rank && logged 'WARN NET/Weft .* connection .* failed .* Remedy' ;;
  esac
}

# is_ended_by_weft SCENARIO runs a scenario of the checker, and succeeds if Weft ends the process to
# keep it from hanging.
is_ended_by_weft() { fails_saying 'NET/Weft ends this process, which would otherwise hang' check "$1"; }

# Each rank's first three communicators must take the device's two workers in turn, also where NCCL
# does not tell a plugin which communicator is calling.
keeps_communicators_apart() {
  local log
  audited communicators "$@" && logged 'gives a communicator worker 1' || return
  while read -r log; do
    diff <(printf '%s\n' '0 1' '1 1' '0 2') \
      <(sed -nE 's/.*gives a communicator worker ([0-9]+) of .* serves ([0-9]+).*/\1 \2/p' "$log" | head -3) || return
  done < <(grep -l 'gives a communicator' "$here"/nccl.*.log)
}

# lifetime_cases [OPTION...] runs the cases of several communicators, an abort and a killed rank.
# The options go to the checker in the first two.
lifetime_cases() {
  run_case communicators keeps_communicators_apart "$@"
  abort_case abort aborts_in_flight "$@"
  run_case killed-rank notices_a_killed_rank
}
