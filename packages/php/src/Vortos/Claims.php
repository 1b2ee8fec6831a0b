<?php

declare(strict_types=1);

namespace Redrive\Vortos;

use DateInterval;
use Vortos\Cache\Contract\AtomicCacheInterface;

/**
 * The runner's cache, in which it claims an event for a handler before calling it.
 *
 * Vortos takes any claim to mean that the handler has run, so it would skip a handler whose process was killed. Here
 * a claim holds the message's id until the handler has succeeded, and the same message may take it again.
 *
 * @internal
 */
final class Claims implements AtomicCacheInterface
{
    /** @var ?array{string, int} The key and lifetime of the running handler's claim. */
    private ?array $held = null;

    public function __construct(private readonly AtomicCacheInterface $cache, private readonly string $messageId)
    {
    }

    public function setNx(string $key, mixed $value, int $ttl): bool
    {
        $isOurs = $this->cache->setNx($key, $this->messageId, $ttl) || $this->cache->get($key) === $this->messageId;
        $this->held = $isOurs ? [$key, $ttl] : null;
        return $isOurs;
    }

    /** Marks the running handler's claim as Vortos does, now that the handler has succeeded. */
    public function confirm(): void
    {
        if ($this->held !== null) {
            [$key, $ttl] = $this->held;
            $this->held = null;
            $this->cache->set($key, true, $ttl);
        }
    }

    public function delete(string $key): bool
    {
        $this->held = null;
        return $this->cache->delete($key);
    }

    public function get(string $key, mixed $default = null): mixed
    {
        return $this->cache->get($key, $default);
    }

    public function set(string $key, mixed $value, null|int|DateInterval $ttl = null): bool
    {
        return $this->cache->set($key, $value, $ttl);
    }

    public function has(string $key): bool
    {
        return $this->cache->has($key);
    }

    public function clear(): bool
    {
        return $this->cache->clear();
    }

    public function getMultiple(iterable $keys, mixed $default = null): iterable
    {
        return $this->cache->getMultiple($keys, $default);
    }

    public function setMultiple(iterable $values, null|int|DateInterval $ttl = null): bool
    {
        return $this->cache->setMultiple($values, $ttl);
    }

    public function deleteMultiple(iterable $keys): bool
    {
        return $this->cache->deleteMultiple($keys);
    }
}
