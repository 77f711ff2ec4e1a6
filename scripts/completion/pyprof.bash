# bash completion for pyprof, as printed by: pyprof completion bash

_pyprof() {
    local program=${1/#\~/$HOME} rest=${COMP_LINE:0:COMP_POINT} action own_words line i
    local -a typed=() starts=() lines=()
    type -P -- "$program" >/dev/null || program=pyprof

    # bash splits words at = and : as well. Join those again.
    for ((i = 0; i <= COMP_CWORD; i++)); do
        if ((i == 0)) || [[ $rest == [[:space:]]* ]]; then
            typed+=("")
            starts+=("$i")
            rest=${rest#"${rest%%[![:space:]]*}"}
        fi
        typed[-1]+=${rest:0:${#COMP_WORDS[i]}}
        rest=${rest:${#COMP_WORDS[i]}}
    done

    COMPREPLY=()
    mapfile -t lines < <("$program" __complete bash "${typed[@]:1}" 2>/dev/null)
    IFS=" " read -r action own_words <<<"${lines[0]-}"
    lines=("${lines[@]:1}")
    case $action in
        files) compopt -o default ;;
        directories) compopt -o dirnames ;;
        programs)
            compopt -o filenames
            mapfile -t COMPREPLY < <(compgen -d -c -- "$2")
            COMPREPLY+=("${lines[@]%%$'\t'*}")
            ;;
        delegate)
            if declare -F _comp_command_offset >/dev/null; then
                _comp_command_offset "${starts[own_words + 1]}"
            elif declare -F _command_offset >/dev/null; then
                _command_offset "${starts[own_words + 1]}"
            else
                compopt -o default
            fi
            ;;
        nothing)
            # Each word here is what follows the typed text. A second Tab only lists, so it can describe.
            for line in "${lines[@]}"; do
                if [[ ${COMP_TYPE-} == 63 && ${#lines[@]} -gt 1 && $line != *$'\t' ]]; then
                    printf -v line '%-22s %s' "$2${line%%$'\t'*}" "${line#*$'\t'}"
                    COMPREPLY+=("$line")
                else
                    COMPREPLY+=("$2${line%%$'\t'*}")
                fi
            done
            ;;
    esac
}

complete -F _pyprof pyprof
