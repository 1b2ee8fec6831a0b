<?php

declare(strict_types=1);

namespace Redrive\Symfony\Consume;

use Redrive\Message;
use Symfony\Component\Messenger\Envelope;
use Symfony\Component\Messenger\Stamp\DelayStamp;
use Symfony\Component\Messenger\Stamp\ErrorDetailsStamp;
use Symfony\Component\Messenger\Stamp\HandledStamp;
use Symfony\Component\Messenger\Stamp\NonSendableStampInterface;
use Symfony\Component\Messenger\Stamp\RedeliveryStamp;
use Symfony\Component\Messenger\Stamp\StampInterface;
use Symfony\Component\Messenger\Stamp\TransportMessageIdStamp;
use Symfony\Component\Messenger\Transport\Serialization\SerializerInterface;
use Throwable;

/**
 * Turns Redrive's messages into envelopes.
 *
 * Messenger retries by sending a new envelope, with the stamps that the attempt added. Redrive never changes a
 * payload, so those stamps go into the message's checkpoint.
 *
 * @internal
 * @phpstan-type Checkpoint array{handled?: list<string>, error?: array{string, int|string, string},
 *     envelope?: array{body: string, headers: array<string, string>}}
 */
final class Envelopes
{
    /** A checkpoint holds 64 KiB. */
    private const MOST_CHECKPOINT_BYTES = 64_000;
    private const MOST_ERROR_BYTES = 1000;

    /** These are kept in a shorter form, or made anew for each attempt. */
    private const MESSENGER_STAMPS = [
        HandledStamp::class,
        ErrorDetailsStamp::class,
        RedeliveryStamp::class,
        DelayStamp::class,
        TransportMessageIdStamp::class,
    ];

    public function __construct(private readonly SerializerInterface $serializer)
    {
    }

    public function decode(Message $message): Envelope
    {
        /** @var array<string, string> $headers */
        $headers = $message->headers;
        // `redrive send` gives a type, and no header for it. A signature covers that header.
        if ($message->source === null && !isset($headers['Body-Sign'])) {
            $headers += ['type' => $message->type];
        }
        $envelope = $this->serializer->decode(['body' => $message->payload, 'headers' => $headers]);
        if (is_array($message->checkpoint)) {
            /** @var Checkpoint $checkpoint */
            $checkpoint = $message->checkpoint;
            $envelope = $this->restore($envelope, $checkpoint);
        }
        $retries = $message->attempt - 1;
        return RedeliveryStamp::getRetryCountFromEnvelope($envelope) === $retries
            ? $envelope
            : $envelope->with(new RedeliveryStamp($retries));
    }

    /** @return Checkpoint What the next attempt needs of the envelope with which this one failed. */
    public function checkpoint(Message $message, Envelope $received, Envelope $failed): array
    {
        $checkpoint = ['handled' => []];
        foreach ($failed->all(HandledStamp::class) as $stamp) {
            $checkpoint['handled'][] = $stamp->getHandlerName();
        }
        $error = $failed->last(ErrorDetailsStamp::class);
        if ($error !== null) {
            $text = substr($error->getExceptionMessage(), 0, self::MOST_ERROR_BYTES);
            $checkpoint['error'] = [$error->getExceptionClass(), $error->getExceptionCode(), $text];
        }
        $stamps = self::applicationStamps($failed);
        $hadStamps = is_array($message->checkpoint) && isset($message->checkpoint['envelope']);
        if (!$hadStamps && $stamps === self::applicationStamps($received)) {
            return $checkpoint;
        }
        try {
            // Only the transport's serializer can write the application's stamps, and it needs a message with them.
            $encoded = $this->serializer->encode(new Envelope($received->getMessage(), $stamps));
            $envelope = ['body' => base64_encode($encoded['body']), 'headers' => $encoded['headers'] ?? []];
            $whole = $checkpoint + ['envelope' => $envelope];
            $size = strlen(json_encode($whole, JSON_THROW_ON_ERROR | JSON_INVALID_UTF8_SUBSTITUTE));
            return $size <= self::MOST_CHECKPOINT_BYTES ? $whole : $checkpoint;
        } catch (Throwable) {
            // The failure must still be recorded, with the handlers that are done.
            return $checkpoint;
        }
    }

    /** @param Checkpoint $checkpoint */
    private function restore(Envelope $envelope, array $checkpoint): Envelope
    {
        if (isset($checkpoint['envelope'])) {
            $body = (string) base64_decode($checkpoint['envelope']['body'], true);
            $saved = $this->serializer->decode(['body' => $body, 'headers' => $checkpoint['envelope']['headers']]);
            foreach (self::applicationStamps($envelope) as $stamp) {
                $envelope = $envelope->withoutAll($stamp::class);
            }
            $envelope = $envelope->with(...self::applicationStamps($saved));
        }
        if (isset($checkpoint['handled'])) {
            $handled = static fn (string $name): HandledStamp => new HandledStamp(null, $name);
            $envelope = $envelope->withoutAll(HandledStamp::class);
            $envelope = $envelope->with(...array_map($handled, $checkpoint['handled']));
        }
        if (isset($checkpoint['error'])) {
            [$class, $code, $text] = $checkpoint['error'];
            $envelope = $envelope->with(new ErrorDetailsStamp($class, $code, $text));
        }
        return $envelope;
    }

    /** @return list<StampInterface> */
    private static function applicationStamps(Envelope $envelope): array
    {
        $kept = [];
        foreach ($envelope->withoutStampsOfType(NonSendableStampInterface::class)->all() as $class => $stamps) {
            if (!in_array($class, self::MESSENGER_STAMPS, true)) {
                array_push($kept, ...$stamps);
            }
        }
        return $kept;
    }
}
