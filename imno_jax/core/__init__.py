"""What everything else uses: errors, checks, files, devices and the config."""
