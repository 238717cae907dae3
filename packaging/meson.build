# What meson install adds to the binary.
