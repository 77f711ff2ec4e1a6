# fish completion for pyprof, as printed by: pyprof completion fish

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
