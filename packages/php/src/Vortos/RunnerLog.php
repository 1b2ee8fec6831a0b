<?php

declare(strict_types=1);

namespace Redrive\Vortos;

use Psr\Log\AbstractLogger;
use Psr\Log\LoggerInterface;
use Redrive\Failure;
use Throwable;
use Vortos\Messaging\Serializer\Exception\DeserializationException;

/**
 * The runner's logger. The runner says why it rejects a record only in its log.
 *
 * @internal
 */
final class RunnerLog extends AbstractLogger
{
    public bool $isMuted = false;
    /** The last line, or the exception that it had. */
    public ?Failure $last = null;

    public function __construct(private readonly LoggerInterface $logger)
    {
    }

    /**
     * @param string|\Stringable $message
     * @param array<array-key, mixed> $context
     */
    public function log($level, $message, array $context = []): void
    {
        if ($this->isMuted) {
            return;
        }
        /** @var mixed $error */
        $error = $context['exception'] ?? null;
        // These quote the payload, which must stay out of the worker's log. Their cause says what is wrong.
        while ($error instanceof DeserializationException && $error->getPrevious() !== null) {
            $error = $error->getPrevious();
        }
        $this->last = $error instanceof Throwable ? Failure::of($error) : new Failure('Vortos', (string) $message);
        $this->logger->log($level, $message, $context);
    }
}
