from nhtlib.cli import main

main()
