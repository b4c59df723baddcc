# The cases of stock-suite, and how each is judged.
#
# The programs often exit 0 after an error, and pass after skipping a feature. So a case passes only
# if both sides exit 0, neither prints an error, and the client prints every line that proves its work.
# shellcheck shell=bash disable=SC2154 # stock-suite sets the variables

# dtest, dtestx and dtestcm trade addresses over TCP port 15828 before they use DAT.
server_ready() {
  case $1 in
    dtestsrq*) grep -q 'server ready' "$2" ;;
    dapltest*) grep -q 'Service Point Ready' "$2" ;;
    *) grep -qsE ':3DD4 [0:]+ 0A' /proc/net/tcp /proc/net/tcp6 ;;
  esac
}

# record NAME WHY; the case passed if WHY is empty.
record() {
  [[ -z $show ]] || cat "$logs/$1.client"
  if [[ $2 ]]; then
    echo "FAIL $1: ${2:0:200}"
    tail -v -n 15 "$logs/$1".* | sed 's/^/     /'
    ((++failed))
  else
    echo "ok   $1 ($((SECONDS - began)) s)"
    ((++passed))
  fi
}

# known_race NAME WHY prints the cause of a failure that is a race outside Dapple.
known_race() {
  # dtest and dtestx invite their client before they listen, and stock's provider does not wait.
  if [[ $stock_side =~ client|both && $1 =~ ^dtestx?- && $2 == *NON_PEER_REJECTED* ]]; then
    echo "stock's client connected before the server listened"
  # dapltest disconnects as soon as it has the last message. Soft-RoCE may then never acknowledge
  # that, and stock's provider does not wait for it.
  elif [[ $device == rxe* && $2 =~ (Client_Sync|Server_Info)_Send-reaping ]]; then
    echo "a disconnect came before the last message's acknowledgement"
  fi
}

# check NAME SERVER_COMMAND CLIENT_COMMAND PROOF...; an empty server command runs none.
check() {
  local name=$1 log=$logs/$1 began=$SECONDS server_status=0 client_status server proof why race
  [[ $name =~ $pattern ]] || return 0
  : >"$log.server"
  if [[ $2 ]]; then
    (start server "$2") >>"$log.server" 2>&1 &
    server=$!
    until server_ready "$2" "$log.server" || ! kill -0 $server 2>/dev/null; do sleep 0.05; done
  fi
  (start client "$3") >"$log.client" 2>&1
  client_status=$?
  if [[ $2 ]]; then
    if ((client_status)); then
      kill $server 2>/dev/null
    elif [[ $2 == dapltest* ]]; then
      (start client "dapltest -T Q -s $host -D adapter") >"$log.quit" 2>&1
    fi
    wait $server
    server_status=$?
  fi
  why=$(cat "$log.server" "$log.client" | grep -a -m1 -iE '\berr(or)?\b|fail|unexpected|mismatch')
  [[ $why ]] || ((server_status + client_status == 0)) ||
    why="server exit $server_status, client exit $client_status"
  [[ $why || $no_atomics ]] || why=$(cat "$log.server" "$log.client" | grep -a -m1 Skipping)
  for proof in "${@:4}"; do
    [[ $why ]] || grep -aqE "$proof" "$log.client" || why="the client never printed '$proof'"
  done
  race=$(known_race "$name" "$why")
  if [[ $race ]] && ((${attempt:-1} < 3)); then
    echo "     $name: $race; trying again"
    attempt=$((${attempt:-1} + 1)) check "$@"
    return
  fi
  record "$name" "$why"
}

# functional FEATURE PASSES. dapltest prints PASS even after a failed assertion, so look for those.
functional() {
  local name=functional-$1 log=$logs/functional-$1.client began=$SECONDS status passes why
  [[ $name =~ $pattern ]] || return 0
  (start client "dapltest -T F -D adapter -f $1 -s $host") >"$log" 2>&1
  status=$?
  passes=$(grep -ac 'Result: PASS' "$log")
  why=$(grep -a -m1 -E 'failed in file|Result: FAIL' "$log")
  [[ $why ]] || ((status == 0 && passes == $2)) || why="exit $status, after $passes of $2 passes"
  record "$name" "$why"
}

dtest() { check "dtest-$1" "dtest -P adapter -s $2" "dtest -P adapter -h $host $2" PASSED "${@:3}"; }
dtestx() { check "dtestx-$1" "dtestx -P adapter -s $2" "dtestx -P adapter -c -h $host $3" PASSED "${@:4}"; }
dtestcm() { check "dtestcm-$1" "dtestcm -P adapter -s $2" "dtestcm -P adapter -h $host $2" TOTAL; }
dtestsrq() { check "dtestsrq-$1" "dtestsrq -P adapter -s $2" "dtestsrq -P adapter -h $host $2" 'Test Complete'; }
# A run that ends within one tick of dapltest's clock prints no totals.
dapltest() {
  check "dapltest-$1" "dapltest -T S -D adapter" "dapltest -T $2 -s $host -D adapter $3" \
    'Total|Test completed successfully'
}

# dtest reads without waiting for the server to replace what the client wrote there before.
reads=('read buffer contains: (server RDMA read|client RDMA write) data' 'Message PingPong')
atomics=('CMP_SWAP test - PASSED' 'FETCH_ADD test - PASSED')
[[ -z $no_atomics ]] || atomics=()
stream=('RDMA WRITE IMM DATA')
[[ -z $no_immediate ]] || stream=()

dtest wait           "-b 65536 -B 20" "${reads[@]}"
dtest poll           "-b 65536 -B 20 -p" "${reads[@]}"
dtest cno            "-b 65536 -B 20 -c" "${reads[@]}"
dtest large          "-B 10" "${reads[@]}"
dtest write-stream   "-b 65536 -B 100 -w" "${stream[@]}"
dtest write-pingpong "-b 4096 -B 100 -W -D" 'RDMA write PingPong'
dtestx rc            "" "" 'IMMEDIATE_DATA test - PASSED' "${atomics[@]}"
dtestx ud            "-u -h $host" "-u"
dtestx ud-8          "-U 8 -h $host" "-U 8"
dtestx ud-multi      "-U 4 -m -h $host" "-U 4 -m"
dtestcm poll         "-c 100"
dtestcm wait         "-c 100 -w"
dtestcm ud           "-c 50 -u"
dtestsrq one         ""
dtestsrq many        "-c 8 -B 8 -t 4"
dtestsrq ud          "-c 4 -B 4 -u"
dapltest send        T "-i 100 -V client SR 4096 2 server SR 4096 2"
dapltest mixed       T "-i 50 -V client RW 4096 1 server RW 2048 4 server RR 1024 1 client RR 2048 1 client SR 1024 3 -f server SR 256 3 -f"
dapltest threads     T "-i 50 -t 3 -w 3 -V client SR 8192 3 server SR 8192 3"
dapltest reserved    T "-i 20 -r -w 2 client SR 256 1 server SR 256 1"
dapltest write       P "-i 200 -p 8 -m b RW 65536 2"
dapltest read        P "-i 200 -p 4 -m p RR 32768 1"
for resource in ia pz cno evd ep psp lmr rpost; do
  check "limit-$resource" "" "dapltest -T L -D adapter -w 4 -m 12 limit_$resource" ': 12$'
done

functional hwconn 4
functional endpoint 3
functional pz 3
functional mem 5
functional connmgt 2
functional queryinfo 17 # of 18: the one for connection requests is empty, and gives no verdict
