from cubeloom.cli.app import main

main()
