require "sidekiq"

class Measure
  include Sidekiq::Worker

  def perform(text)
    Sidekiq.redis { |redis| redis.rpush("results", text.length) }
  end
end

[5, 50_000].each { |size| Measure.perform_async("x" * size) } if $PROGRAM_NAME == __FILE__
