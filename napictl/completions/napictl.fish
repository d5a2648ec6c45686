# fish completion for napictl. Printed by 'napictl completion fish'.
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
