"""What every other folder may use: errors, element types, mapped files, locks and the count of cores."""
