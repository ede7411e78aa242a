<?php

// Usage: php consume.php [COUNT]    Handles that many messages, or runs until it is stopped.

declare(strict_types=1);

require __DIR__ . '/../php/autoload.php'; // With Composer: vendor/autoload.php

$send = function (Qd\Message $message): void {
    $to = $message->json()['to'] ?? throw new DomainException('no recipient');
    echo "sent to $to\n";
};

$consumer = new Qd\Consumer(new Qd\Client(), 'mail');
$consumer->run($send, limit: isset($argv[1]) ? (int) $argv[1] : null);
