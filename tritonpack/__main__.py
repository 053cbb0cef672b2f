from tritonpack.cli.app import main

main()
