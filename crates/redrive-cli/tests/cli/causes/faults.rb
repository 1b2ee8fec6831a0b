# Fails with the fault that is named, at the given depth of calls, with the given value.
require "json"
require "logger"
require "socket"

fault, depth, value, port = ARGV
depth = Integer(depth)
Order = Struct.new(:name)

def wrap
  yield
rescue StandardError
  raise "cannot charge"
end

def recurse = recurse + 1

def call(left, &action) = left.positive? ? call(left - 1, &action) : action.call

faults = {
  "nil-a" => -> { nil.total },
  "nil-b" => -> { nil.email },
  "method" => -> { Order.new(value).nam },
  "key-a" => -> { {}.fetch("email") },
  "key-b" => -> { {}.fetch("phone") },
  "file" => -> { File.read("/missing/#{value}") },
  "cause-a" => -> { wrap { wrap { TCPSocket.new("127.0.0.1", port) } } },
  "cause-b" => -> { wrap { depth / 0 } },
  "json" => -> { JSON.parse(value) },
  "lines-a" => -> { raise ArgumentError, "the order is not valid\nemail is required\nSee the manual" },
  "lines-b" => -> { raise ArgumentError, "the order is not valid\ntotal is negative\nSee the manual" },
  "thread" => -> { Thread.new { raise IOError, "the mailbox is full" }.join },
  "require" => -> { require "left_pad" },
  "syntax" => -> { eval("total = (1,;", binding, "cart.rb") },
  "stack" => -> { recurse },
  "memory" => -> { "x" * (1 << 60) },
  "abort" => -> { abort "the ledger is closed" },
}

if depth.positive?
  warn "the old API is going away", uplevel: 0
  Logger.new($stderr).error("cannot reach the cache")
end
call(depth, &faults.fetch(fault))
