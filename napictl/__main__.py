from napictl.cli import main

main()
