"""What every other folder may use: errors, element types, snapshots of files, locks and cores."""
