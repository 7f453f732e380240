"""The library's one front door. The command line and the gateway come through it too."""
