"""The script for each shell. replies.py describes what they read."""

_BASH = r"""# bash completion for pyprof, as printed by: pyprof completion bash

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
"""

_ZSH = r"""#compdef pyprof
# zsh completion for pyprof, as printed by: pyprof completion zsh

_pyprof() {
    local program=${${(Q)words[1]}/#\~/$HOME} action own_words line result=1
    local -a lines described
    whence -p -- $program >/dev/null || program=pyprof

    local current=$PREFIX
    [[ $compstate[quote] == \' ]] || current=${(Q)PREFIX}
    lines=("${(@f)$(command $program __complete zsh "${(@Q)words[2,CURRENT-1]}" "$current" 2>/dev/null)}")
    action=${lines[1]% *} own_words=${lines[1]#* }
    shift lines

    if [[ $action == delegate ]]; then
        shift $((own_words + 1)) words
        ((CURRENT -= own_words + 1))
        _normal
        return
    fi

    if (($#lines)); then
        # What is typed up to the last = or / stays as it is, so that a ~ is not quoted.
        local kept=${(M)current##*[=/]} word
        local -a saved=("$PREFIX" "$IPREFIX")
        compset -P '*[=/]'
        for line in $lines; do
            word=${${line%%$'\t'*}:$#kept}
            described+=("${${word//\\/\\\\}//:/\\:}${${line#*$'\t'}:+:${line#*$'\t'}}")
        done
        _describe -t pyprof-words pyprof described && result=0
        PREFIX=$saved[1] IPREFIX=$saved[2]
    fi

    compset -P 1 '-*='
    case $action in
        files) _files && result=0 ;;
        directories) _directories && result=0 ;;
        programs) _command_names -e && result=0 ;;
    esac
    return result
}

if [[ $funcstack[1] == _pyprof ]]; then
    _pyprof "$@"
else
    compdef _pyprof pyprof
fi
"""

_FISH = r"""# fish completion for pyprof, as printed by: pyprof completion fish

function __pyprof_complete
    set -l typed (commandline --current-process --cut-at-cursor --tokenize)
    set -l token (commandline --current-token --cut-at-cursor)
    set -l current (string unescape -- "$token")
    set -l program (string replace --regex '^~' -- $HOME $typed[1])
    command --query -- $program; or set program pyprof
    set --erase typed[1]

    set -l lines (command $program __complete fish $typed "$current" 2>/dev/null)
    set -l action (string split ' ' -- "$lines[1]")
    string join \n -- $lines[2..]
    set -l flag (string match --regex -- '^-[^=]*=' "$token")
    set -l value (string replace --regex -- '^-[^=]*=' '' "$token")
    switch $action[1]
        case files
            printf '%s\n' "$flag"(__fish_complete_path "$value")
        case directories
            printf '%s\n' "$flag"(__fish_complete_directories "$value")
        case programs
            complete --do-complete "$token"
        case delegate
            set -l target (string escape -- $typed[(math $action[2] + 1)..])
            complete --do-complete "$target $token"
    end
end

complete --command pyprof --no-files --arguments '(__pyprof_complete)'
"""

SCRIPTS = {"bash": _BASH, "zsh": _ZSH, "fish": _FISH}
