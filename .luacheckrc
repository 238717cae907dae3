-- Scripts run inside Redis.
std = "lua51"
max_line_length = 100
read_globals = {"redis", "KEYS", "ARGV", "bit", "cjson", "cmsgpack", "struct"}
globals = {"kw"}
