"""The shells' scripts. `make completions` writes them to completions/.

They are our own because click's differ between its versions, and break on `=` and `:` in a word.
All three make click's request for zsh, whose answer is the same in every version: three lines for
each candidate, with its kind, its text, and its help or `_`.
"""

import click

_BASH = r"""# bash completion for napictl. Printed by 'napictl completion bash'.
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
"""

_ZSH = r"""#compdef napictl
# zsh completion for napictl. Printed by 'napictl completion zsh'.
_napictl() {
    local kind value help
    local -a answer found
    answer=("${(@f)$(env _NAPICTL_COMPLETE=zsh_complete COMP_CWORD=$((CURRENT - 1)) \
        COMP_WORDS="${words[1,CURRENT-1]} $PREFIX" ${~words[1]} 2>/dev/null)}")
    compset -P 1 '--*='
    for kind value help in "${answer[@]}"; do
        if [[ $kind == file ]]; then
            _files -g "*${help#_}(-.)"
            return
        elif [[ $help == _ ]]; then
            found+=("${${value//\\/\\\\}//:/\\:}")
        elif [[ -n $value ]]; then
            found+=("$value:$help")
        fi
    done
    _describe -V napictl found
}

if [[ $zsh_eval_context[-1] == loadautofunc ]]; then
    _napictl "$@"
else
    compdef _napictl napictl
fi
"""

_FISH = r"""# fish completion for napictl. Printed by 'napictl completion fish'.
function __napictl_candidates
    set -l words (commandline -opc)
    set -l word "$(commandline -ct)"
    set -l option "$(string match -r -- '^--[^=]*=' $word)"
    set -l line (string join ' ' -- (string escape -- $words) $word)
    env _NAPICTL_COMPLETE=zsh_complete COMP_WORDS=$line COMP_CWORD=(count $words) \
        (string replace -r '^~' $HOME -- $words[1]) 2>/dev/null |
        while read -l --line kind value help
            test "$help" = _; and set help ''
            if test "$kind" = file
                # For a command that it doesn't know, fish offers files.
                complete -C "__napictl_any_file $word" | string match -e -r -- "(?:/|\Q$help\E)\$"
            else if test "$kind" = plain
                printf '%s%s\t%s\n' $option $value $help
            end
        end
end
complete --command napictl --no-files --keep-order --arguments '(__napictl_candidates)'
"""

SCRIPTS = {"bash": _BASH, "zsh": _ZSH, "fish": _FISH}


@click.command("completion", epilog='Example: eval "$(napictl completion bash)"')
@click.argument("shell", type=click.Choice(list(SCRIPTS)))
def command(shell: str) -> None:
    """Print a shell's completion script."""
    from napictl.render.output import print_text

    print_text(SCRIPTS[shell])
