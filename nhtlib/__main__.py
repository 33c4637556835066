from nhtlib._cli import main

main()
