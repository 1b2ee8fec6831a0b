<?php

// Stands in for the two Hermes types that the adapter uses.

declare(strict_types=1);

namespace Tomaj\Hermes {
    final class Message
    {
        /** @param array<mixed>|null $payload */
        public function __construct(
            public string $type,
            public ?array $payload,
            public ?string $id,
            public ?float $created,
            public ?float $executeAt,
            public int $retries,
        ) {
        }
    }
}

namespace Tomaj\Hermes\Handler {
    interface HandlerInterface
    {
        public function handle(\Tomaj\Hermes\Message $message): bool;
    }
}
