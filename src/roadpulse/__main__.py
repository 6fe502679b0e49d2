from roadpulse.cli import main

raise SystemExit(main())
