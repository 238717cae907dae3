subdir('compress')
subdir('split')
