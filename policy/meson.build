subdir('rules')
subdir('admission')
subdir('heat')
subdir('layout')
