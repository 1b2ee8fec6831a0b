<?php

// Stands in for the parts of Hermes 6, and of Tracy, that the package uses. The type checker reads it too.

declare(strict_types=1);

namespace Tomaj\Hermes {
    use Tomaj\Hermes\Handler\HandlerInterface;

    interface MessageInterface
    {
    }

    final class Message implements MessageInterface
    {
        /** @param array<mixed>|null $payload */
        public function __construct(
            private string $type,
            private ?array $payload,
            private string $id,
            private float $created,
            private ?float $executeAt,
            private int $retries,
        ) {
        }

        public function getType(): string
        {
            return $this->type;
        }

        /** @return array<mixed>|null */
        public function getPayload(): ?array
        {
            return $this->payload;
        }

        public function getId(): string
        {
            return $this->id;
        }

        public function getCreated(): float
        {
            return $this->created;
        }

        public function getExecuteAt(): ?float
        {
            return $this->executeAt;
        }

        public function getRetries(): int
        {
            return $this->retries;
        }
    }

    interface DispatcherInterface
    {
        public function registerHandler(string $type, HandlerInterface $handler): DispatcherInterface;
    }
}

namespace Tomaj\Hermes\Handler {
    use Tomaj\Hermes\MessageInterface;

    interface HandlerInterface
    {
        public function handle(MessageInterface $message): bool;
    }

    interface RetryableHandlerInterface extends HandlerInterface
    {
        public function maxRetry(): int;

        public function canRetry(MessageInterface $message, \Throwable $exception): bool;
    }
}

namespace Tomaj\Hermes\Shutdown {
    interface ShutdownInterface
    {
        public function shouldShutdown(\DateTimeInterface $startTime): bool;
    }
}

namespace Tracy {
    final class Debugger
    {
        public const EXCEPTION = 'exception';

        public static function isEnabled(): bool
        {
            return is_file('tracy');
        }

        public static function log(\Throwable $error, string $level): void
        {
            file_put_contents('tracy', "{$level}: {$error->getMessage()}\n", FILE_APPEND);
        }
    }
}
