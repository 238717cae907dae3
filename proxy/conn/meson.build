subdir('clients')
subdir('cluster')
subdir('links')
subdir('session')
