from nullbayes.cli import main

main()
