# Bash completion for dapple(1).
# shellcheck shell=bash

# Read from dat.conf and /sys, because opening every adapter would be too slow for a key press.
_dapple_adapters() {
  local port device
  echo dapple dapple-soft
  for port in /sys/class/infiniband/*/ports/*; do
    device=${port%/ports/*}
    [[ ! -e $port ]] || echo "dapple-${device##*/}-${port##*/}"
  done
  # compgen expands its word list, so only plain names may reach it.
  sed -nE 's/^[[:space:]]*([[:alnum:]_.-]+)[[:space:]]+u2\..*/\1/p' \
    "${DAT_OVERRIDE:-/etc/dat.conf}" 2>/dev/null
}

_dapple_devices() {
  local device
  echo auto soft
  for device in /sys/class/infiniband/*; do
    [[ ! -e $device ]] || echo "${device##*/}"
  done
}

# The place of the program's name in `dapple run`, if it is not to the right of the cursor.
_dapple_program_index() {
  local index=2
  while ((index < COMP_CWORD)); do
    case ${COMP_WORDS[index]} in
      --) echo $((index + 1)); return ;;
      -d | --device) if [[ ${COMP_WORDS[index + 1]} == = ]]; then ((index += 3)); else ((index += 2)); fi ;;
      -*) ((index += 1)) ;;
      *) break ;;
    esac
  done
  ((index > COMP_CWORD)) || [[ $index == "$COMP_CWORD" && ${COMP_WORDS[index]} == -* ]] || echo "$index"
}

_dapple() {
  local command=${COMP_WORDS[1]} word=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]}
  local choices='' listed='' program
  COMPREPLY=()

  if ((COMP_CWORD == 1)) || [[ $command == help ]]; then
    mapfile -t COMPREPLY < <(compgen -W 'run status info doctor conf ping perf check --help --version' -- "$word")
    return
  fi
  if [[ $command == run ]] && program=$(_dapple_program_index) && [[ $program ]]; then
    if declare -F _command_offset >/dev/null; then
      _command_offset "$program"
    elif ((program == COMP_CWORD)); then
      mapfile -t COMPREPLY < <(compgen -c -- "$word")
    else
      mapfile -t COMPREPLY < <(compgen -f -- "$word")
    fi
    return
  fi

  # Bash splits --option=value into three words.
  [[ $previous != = ]] || previous=${COMP_WORDS[COMP_CWORD - 2]}
  [[ $word != = ]] || word=''
  [[ $word != *,* ]] || listed=${word%,*},
  case $previous in
    -a | --adapter) choices=$(_dapple_adapters) ;;
    -d | --device) choices=$(_dapple_devices) ;;
    -o | --operation) choices='send write read ud' ;;
    -m | --measure) choices='latency rate bandwidth' ;;
    --memory) choices='malloc dapple' ;;
    --target) choices='poll watch alternate' ;;
    -[cinpstwW] | --count | --cpus | --interval | --iterations | --port | --size | --t[hi]* | --window) ;;
    *)
      if [[ $word == -* || $command == doctor || $command == conf || $command == status ]]; then
        choices=$("${COMP_WORDS[0]/#\~/$HOME}" "$command" --help 2>/dev/null |
          sed -nE 's/^  (-. \[ )?(--[a-z-]+).*/\2/p')
      elif [[ $command == info ]]; then
        choices=$(_dapple_adapters)
      else
        mapfile -t COMPREPLY < <(compgen -A hostname -- "$word")
        return
      fi
      ;;
  esac
  mapfile -t COMPREPLY < <(compgen -P "$listed" -W "$choices" -- "${word##*,}")
}

complete -F _dapple dapple
