import sys

from mmsep_daemon.training.foley import main

main(sys.argv[1:])
