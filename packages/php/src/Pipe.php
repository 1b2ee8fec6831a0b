<?php

declare(strict_types=1);

namespace Redrive;

/** This process's end of the pipe protocol: messages come in on stdin, and answers go out on stdout. */
final class Pipe
{
    /** An error's text may hold any bytes, and its answer must still be written. */
    private const JSON = JSON_THROW_ON_ERROR | JSON_INVALID_UTF8_SUBSTITUTE | JSON_UNESCAPED_SLASHES;

    /**
     * @param resource $input
     * @param resource $output
     */
    public function __construct(private $input = STDIN, private $output = STDOUT)
    {
    }

    /**
     * Waits for the next call: one message, or several if the handler has `bulk`. Each needs an answer.
     *
     * @return list<Message> Empty once the worker has closed the input.
     */
    public function read(): array
    {
        $line = fgets($this->input);
        if ($line === false) {
            return [];
        }
        $call = json_decode($line, true, flags: JSON_THROW_ON_ERROR);
        return array_map(self::message(...), array_is_list($call) ? $call : [$call]);
    }

    /** Saves a checkpoint at once, so that it outlasts a crash or a timeout of this attempt. */
    public function checkpoint(Message $message, mixed $checkpoint): void
    {
        $this->write(['id' => $message->id, 'checkpoint' => $checkpoint]);
    }

    /** A checkpoint of null leaves the last one as it is. */
    public function answer(
        Message $message,
        Outcome $outcome,
        ?string $error = null,
        ?string $errorKind = null,
        ?int $afterMs = null,
        mixed $checkpoint = null,
    ): void {
        $more = ['error' => $error, 'error_kind' => $errorKind, 'after_ms' => $afterMs, 'checkpoint' => $checkpoint];
        $given = array_filter($more, static fn (mixed $value): bool => $value !== null);
        $this->write(['id' => $message->id, 'outcome' => $outcome->value] + $given);
    }

    /** @param array<string, mixed> $fields */
    private function write(array $fields): void
    {
        fwrite($this->output, json_encode($fields, self::JSON) . "\n");
    }

    /** @param array<string, mixed> $line */
    private static function message(array $line): Message
    {
        return new Message(
            id: $line['id'],
            queue: $line['queue'],
            type: $line['type'],
            payload: $line['payload'] ?? base64_decode($line['payload_base64']),
            headers: $line['headers'],
            key: $line['key'],
            orderKey: $line['order_key'],
            source: $line['source'],
            sentAt: $line['sent_at'],
            attempt: $line['attempt'],
            maxAttempts: $line['max_attempts'],
            replays: $line['replays'] ?? 0,
            checkpoint: $line['checkpoint'] ?? null,
        );
    }
}
