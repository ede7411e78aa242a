<?php

// The conformance driver of the PHP client. See docs/other-languages.md.

declare(strict_types=1);

require __DIR__ . '/../php/autoload.php';

$client = new Qd\Client(timeout_ms: (int) getenv('QD_TIMEOUT_MS'), silence_ms: (int) getenv('QD_SILENCE_MS'));
$taken = [];

while (($line = fgets(STDIN)) !== false) {
    $command = json_decode($line, flags: JSON_THROW_ON_ERROR);
    $answer = [];
    try {
        switch ($command->op) {
            case 'put':
                $answer = ['id' => $client->put($command->queue, hex2bin($command->body))];
                break;
            case 'take':
                if ($message = $client->take($command->queue, wait_ms: $command->wait_ms)) {
                    $taken[$message->id] = $message;
                    $answer = ['id' => $message->id, 'body' => bin2hex($message->body)];
                }
                break;
            case 'ack':
                $taken[$command->id]->ack();
                break;
            case 'pop':
                if ($popped = $client->call('pop', ['queue' => $command->queue])['messages'][0] ?? null) {
                    $answer = ['id' => $popped['id'], 'body' => bin2hex($popped['body'])];
                }
                break;
        }
    } catch (Qd\QdError $error) {
        $answer = ['error' => $error->kind, 'message' => $error->getMessage()];
    }
    echo json_encode((object) $answer, JSON_THROW_ON_ERROR), "\n";
}
