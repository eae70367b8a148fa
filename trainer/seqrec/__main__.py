from seqrec.cli.main import main

main()
