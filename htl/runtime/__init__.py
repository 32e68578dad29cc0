"""What every layer needs: errors, progress, devices, the cache and several processes."""
