# bash completion for napictl. Printed by 'napictl completion bash'.
_napictl() {
    local line=${COMP_LINE:0:COMP_POINT} rest piece word index=0 kind value help

    # bash also splits at = and :, so count the words as napictl will.
    rest=${line#"${line%%[![:blank:]]*}"}
    for piece in "${COMP_WORDS[@]:0:COMP_CWORD+1}"; do
        if [[ $rest == [[:blank:]]* ]]; then
            index=$((index + 1))
            word=${rest#"${rest%%[![:blank:]]*}"}
        fi
        rest=${rest#*"$piece"}
    done
    # It replaces only the last piece. After sudo, that may be the separator itself.
    local last=${2#[=:]}
    local kept=${word%"$last"}
    kept=${kept#--*=}

    COMPREPLY=()
    while read -r kind && read -r value && read -r help; do
        if [[ $kind == plain ]]; then
            value=${value#"$kept"}
            [[ $value == *[![:alnum:]_.,:@/+-]* ]] && printf -v value %q "$value"
            COMPREPLY+=("$value")
        elif [[ $help == _ ]]; then
            compopt -o default
        else
            compopt -o filenames -o plusdirs
            mapfile -t COMPREPLY < <(compgen -f -X "!*$help" -- "$last")
        fi
    done < <(env _NAPICTL_COMPLETE=zsh_complete COMP_WORDS="$line" COMP_CWORD="$index" \
        "${1/#\~/$HOME}" 2>/dev/null)
}
complete -o nosort -F _napictl napictl
