<?php

// A Hermes application, as the adapter's bootstrap file.

declare(strict_types=1);

use Tomaj\Hermes\Handler\HandlerInterface;
use Tomaj\Hermes\Message;

require __DIR__ . '/hermes-types.php';

return ['mail' => new class implements HandlerInterface {
    public function maxRetry(): int
    {
        return 2;
    }

    public function handle(Message $message): bool
    {
        file_put_contents('runs', "{$message->id} {$message->retries} {$message->created}\n", FILE_APPEND);
        return $message->payload['result'] ?? throw new RuntimeException('the mail server is down');
    }
}];
