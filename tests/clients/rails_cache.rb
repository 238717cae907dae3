# Usage: rails_cache.rb SIZE stored|evicted
require "active_support"
require "active_support/cache"
require "active_support/cache/redis_cache_store"

def check(what, right)
  abort "wrong: #{what}" unless right
end

large = Random.new(1).bytes(Integer(ARGV[0])) # the store would compress text
expected = ARGV[1] == "stored" ? large : nil
cache = ActiveSupport::Cache::RedisCacheStore.new(url: ENV.fetch("REDIS_URL"))

cache.write("views/one", "small", expires_in: 600)
check "write", cache.write("views/one", large, expires_in: 600)
check "read", cache.read("views/one") == expected

cache.write_multi({ "views/two" => "small", "views/three" => "small" })
cache.write_multi({ "views/two" => large, "views/three" => "new" })
check "write_multi", cache.read("views/two") == expected && cache.read("views/three") == "new"

cache.write("views/three", large, unless_exist: true)
check "unless_exist", cache.read("views/three") == "new"

cache.fetch("views/three", force: true) { large }
check "fetch", cache.fetch("views/three") { "computed" } == (expected || "computed")
