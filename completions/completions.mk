# The scripts here are generated from napictl/cli/completion.py.
.PHONY: completions
completions: $(BIN)/napictl
	$(BIN)/napictl completion bash >completions/napictl.bash
	$(BIN)/napictl completion zsh >completions/_napictl
	$(BIN)/napictl completion fish >completions/napictl.fish
