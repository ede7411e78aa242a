<?php

declare(strict_types=1);

namespace Qd\Internal;

use Qd\Binary;
use Qd\Message;
use Qd\QdError;
use Throwable;

/** How what a handler returns is stored and read, by the rules of the workers in other languages. */
final class Results
{
    /** Stored in place of a result that could not be. No JSON begins so. */
    private const NOTE_BEGINS = 'result lost: ';
    private const MAX_NOTE_BYTES = 1000;

    /**
     * The work is done, so a result that cannot be stored is no reason to do it again. A note takes its
     * place, or else nothing does. But on a full disk a member of a flow fails, since its dependants could
     * never get the result, and would take a missing one for null.
     *
     * @return ?string Why it was acked without its result, if it was.
     */
    public static function ack(Message $message, mixed $value): ?string
    {
        $isMember = isset($message->fields['flow']);
        if (!$isMember && empty($message->fields['keep_ms'])) {
            $message->ack();
            return null;
        }
        try {
            $result = $value instanceof Binary ? $value : Json::encode($value);
        } catch (Throwable $problem) {
            return self::ackWithNote($message, $problem->getMessage());
        }
        $refusal = self::refusalOf($message, $result);
        if ($refusal === null) {
            return null;
        }
        if (!$isMember || !$refusal->is('disk_full')) {
            return self::ackWithNote($message, $refusal->getMessage());
        }
        if ($value === null) {
            $message->ack();
        } else {
            $message->nack($refusal->getMessage());
        }
        return null;
    }

    /**
     * @param array{state: string, message: array<string, mixed>} $found The result of a `get`.
     * @return ?string Null for a member of a flow that has returned nothing.
     */
    public static function read(array $found): ?string
    {
        ['state' => $state, 'message' => $message] = $found;
        [$job, $result] = ["job {$message['id']}", $message['result'] ?? null];
        [$outcome, $error] = [$message['outcome'] ?? null, $message['error'] ?? 'no reason was given'];
        return match (true) {
            $state === 'dead' => throw new QdError('job_failed', "$job is dead: $error"),
            $state !== 'done' => throw new QdError('job_unfinished', "$job is still $state"),
            $outcome !== 'acked' => throw new QdError('job_failed', "$job was $outcome"),
            isset($message['result_lost']) => throw new QdError('result_lost', "that of $job is damaged"),
            str_starts_with($result ?? '', self::NOTE_BEGINS)
                => throw new QdError('result_lost', "$job: " . substr($result, strlen(self::NOTE_BEGINS))),
            $result === null && !isset($message['flow'])
                => throw new QdError('result_lost', "$job: its ack gave no result, or the disk was full"),
            default => $result,
        };
    }

    /** @return ?string The problem, unless the message had to be nacked. */
    private static function ackWithNote(Message $message, string $problem): ?string
    {
        $note = Text::excerpt(self::NOTE_BEGINS . $problem, self::MAX_NOTE_BYTES);
        $refusal = self::refusalOf($message, $note);
        if ($refusal && isset($message->fields['flow'])) {
            $message->nack($refusal->getMessage());
            return null;
        }
        if ($refusal) {
            $message->ack();
        }
        return $problem;
    }

    /** Ack, or return why the result has no room. */
    private static function refusalOf(Message $message, string|Binary $result): ?QdError
    {
        try {
            $message->ack($result);
            return null;
        } catch (QdError $error) {
            return $error->is('too_large', 'disk_full') ? $error : throw $error;
        }
    }
}
