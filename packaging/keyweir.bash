# shellcheck shell=bash
# Completion for keyweir. It reads the subcommands and flags from --help.

_keyweir() {
    local word=$2 previous=$3 subcommands subcommand='' typed help
    subcommands=$("$1" --help 2>/dev/null | sed -n '/^Subcommands/,/^$/s/^  \([a-z-]*\) .*/\1/p')
    for typed in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
        [[ $subcommand || $'\n'$subcommands$'\n' != *$'\n'"$typed"$'\n'* ]] || subcommand=$typed
    done
    help=$("$1" ${subcommand:+"$subcommand"} --help 2>/dev/null)

    local choices=(-W '') value=$'\n'"  $previous ([A-Z]+) "
    if [[ $previous =~ ^--[a-z-]+$ && $help =~ $value ]]; then
        [[ ${BASH_REMATCH[1]} != FILE ]] || choices=(-f)
    elif [[ $word == -* ]]; then
        choices=(-W "$(sed -n 's/^  \(--[a-z-]*\) .*/\1/p' <<<"$help")")
    elif [[ ! $subcommand ]]; then
        choices=(-W "$subcommands")
    elif [[ ${help%%$'\n'*} == *FILE* ]]; then
        choices=(-f)
    fi
    mapfile -t COMPREPLY < <(compgen "${choices[@]}" -- "$word")
}

complete -o filenames -F _keyweir keyweir
