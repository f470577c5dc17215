from fieldhealth.cli import main

main()
