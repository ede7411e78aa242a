<?php
// A qd client for php-cli and php-msgpack: one request at a time, to one qd:// address.

final class Qd
{
    // Sent again as they are, though a lost `take` spends an attempt. All else is sent with `once`, for which
    // the daemon refuses `pop` and `remove`.
    private const REPEATABLE = [
        'hello', 'ping', 'take', 'peek', 'scan', 'get', 'stats', 'queues', 'tenants', 'compact',
        'schedules', 'subscriptions', 'flow', 'flows', 'inputs',
    ];
    private $socket = null;
    private string $address, $id;
    private int $seq = 0;
    private ?string $servedLog = null;
    /** The log that answered the latest `take`. Its ids and its lease hold in no other. */
    public ?string $logId = null;

    public function __construct()
    {
        ini_set('msgpack.php_only', '0');  // Plain msgpack, without PHP's objects and references.
        preg_match('~^qd://([^/@,]+?)(:\d+)?/?$~i', getenv('QD_URL') ?: 'qd://127.0.0.1', $url)
            or throw new InvalidArgumentException('QD_URL must be qd://host:port');
        [$this->address, $this->id] = [$url[1] . ($url[2] ?? ':7733'), bin2hex(random_bytes(16))];
    }

    public function call(string $op, array $args = []): array
    {
        if (!in_array($op, self::REPEATABLE)) $args['once'] = [$this->id, ++$this->seq, $this->seq];
        $timeout = 30 + intdiv($args['wait_ms'] ?? 0, 1000);
        for ($deadline = time() + $timeout, $sent = false; time() < $deadline; usleep(random_int(0, 250_000))) {
            try {
                if (!$this->socket) {
                    $this->socket = @stream_socket_client("tcp://$this->address", timeout: 5);
                    $hello = ['version' => 1, 'token' => getenv('QD_TOKEN') ?: null];
                    if (!$this->socket || ($greeting = $this->exchange('hello', $hello, 5)) === null) continue;
                    $this->servedLog = $greeting['log_id'] ?? null;
                }
                if ($op === 'take') $this->logId = $this->servedLog;
                if (isset($args['lease'], $this->logId, $this->servedLog) && $this->logId !== $this->servedLog) {
                    throw new QdError('lease_lost', "$this->address serves another log now");
                }
                if (($result = $this->exchange($op, $args, $timeout)) !== null) return $result;
                $sent = true;
            } catch (QdError $error) {
                // Being turned away now says nothing of what an earlier try did.
                if ($sent && (!$this->socket || in_array($error->kind, ['forbidden', 'not_leader']))) break;
                throw $error;
            }
        }
        throw new QdError($sent ? 'outcome_unknown' : 'unreachable', "no answer to $op from $this->address");
    }

    /** The result, or null if the connection failed, in which case it is dropped. */
    private function exchange(string $op, array $args, int $timeout): ?array
    {
        [$socket, $this->socket, $request] = [$this->socket, null, msgpack_pack([1, $op, $args])];
        stream_set_timeout($socket, $timeout);
        @fwrite($socket, pack('N', strlen($request)) . $request);
        if (strlen($prefix = @stream_get_contents($socket, 4)) < 4) return null;
        if (strlen($reply = @stream_get_contents($socket, $length = unpack('N', $prefix)[1])) < $length) return null;
        [$tag, $error, $result] = msgpack_unpack($reply);
        if ($tag !== null && !($error && $op === 'hello')) $this->socket = $socket;
        return $error ? throw new QdError($error['code'], $error['message']) : (array) $result;
    }
}

final class QdError extends RuntimeException
{
    public function __construct(public readonly string $kind, string $message)
    {
        parent::__construct("$kind: $message");
    }
}
