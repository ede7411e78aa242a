<?php
// Usage: php consume.php [COUNT]    Handles that many messages, or runs for ever.

require __DIR__ . '/qd.php';

function send(array $mail): void
{
    $to = $mail['to'] ?? throw new DomainException('no recipient');
    echo "sent to $to\n";
}

$qd = new Qd();
$refusedAt = 0;
for ($left = (int) ($argv[1] ?? PHP_INT_MAX); $left > 0;) {
    try {
        $taken = $qd->call('take', ['queue' => 'mail', 'wait_ms' => 10_000]);
    } catch (QdError $error) {
        if ($error->kind !== 'disk_full') throw $error;
        if (time() - $refusedAt > 60) error_log("cannot take messages, still trying: {$error->getMessage()}");
        $refusedAt = time();
        usleep(200_000);
        continue;
    }
    foreach ($taken['messages'] as $message) {
        $left--;
        $held = ['lease' => $taken['lease'], 'ids' => [$message['id']]];
        try {
            send(json_decode($message['body'], true, flags: JSON_THROW_ON_ERROR));
            $verdict = ['ack', $held];
        } catch (Throwable $failure) {
            // The text must be UTF-8, which an exception's need not be; JSON makes it so.
            $error = json_encode($failure->getMessage(), JSON_INVALID_UTF8_SUBSTITUTE);
            $verdict = ['nack', $held + ['error' => $error]];
        }
        try {
            $qd->call(...$verdict);
        } catch (QdError $error) {
            if (!in_array($error->kind, ['lease_lost', 'disk_full'])) throw $error;
            error_log("message {$message['id']} may run again: {$error->getMessage()}");
        }
    }
}
