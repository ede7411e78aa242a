<?php

declare(strict_types=1);

namespace Qd\Internal;

use SensitiveParameter;

/** A stream that never blocks for longer than it is told to, and fails by exception alone. */
final class Socket
{
    private const READ_BYTES = 1 << 18;

    /** @var resource */
    private $stream;
    private readonly bool $isSecure;
    private readonly int|false $ownerPid;
    private bool $hasHeard = false;

    /**
     * Returns only once a TLS peer has proved who it is.
     *
     * @param ?array{ca?: string, cert?: string, key?: string} $tlsFiles
     */
    public function __construct(Address $address, ?array $tlsFiles, float $deadline)
    {
        $target = ($address->host === null ? 'unix://' : 'tcp://') . $address->name;
        $context = stream_context_create(['socket' => ['tcp_nodelay' => true]]);
        $timeoutS = max(1, $deadline - Clock::nowMs()) / 1000;
        $connect = function () use ($target, $context, $timeoutS, &$reason) {
            return stream_socket_client($target, $code, $reason, $timeoutS, context: $context);
        };
        $this->stream = Warnings::capture($connect, $warnings) ?: throw new LinkFailure($reason ?: $warnings);
        stream_set_blocking($this->stream, false);
        stream_set_read_buffer($this->stream, 0);
        $this->ownerPid = getmypid();
        $this->isSecure = $tlsFiles !== null;
        if ($this->isSecure) {
            $this->secure($address->host, $tlsFiles, $deadline);
        }
    }

    /** @return int How many of the bytes it took. */
    public function write(#[SensitiveParameter] string $bytes): int
    {
        $written = Warnings::capture(fn () => fwrite($this->stream, $bytes), $warnings);
        return $written === false || $warnings !== '' ? throw $this->closed($warnings) : $written;
    }

    /** What has arrived, which may be nothing. */
    public function read(): string
    {
        $bytes = Warnings::capture(fn () => fread($this->stream, self::READ_BYTES), $warnings);
        if ($bytes === false || ($bytes === '' && stream_get_meta_data($this->stream)['eof'])) {
            throw $this->closed($warnings);
        }
        $this->hasHeard = $this->hasHeard || $bytes !== '';
        return $bytes;
    }

    /** Wait until there may be something to read, or room to write. */
    public function wait(float $ms, bool $writing = false): void
    {
        $select = function () use ($ms, $writing): int|false {
            [$read, $write, $except] = [[$this->stream], $writing ? [$this->stream] : null, null];
            return stream_select($read, $write, $except, 0, (int) max(0, $ms * 1000));
        };
        if (Warnings::capture($select) === false) {
            Clock::sleepMs(1); // A signal came, or the descriptor is beyond the 1,024 that select can watch.
        }
    }

    /** End the connection, also where a child holds it open. In a child, leave it to the parent. */
    public function close(): void
    {
        if ($this->ownerPid !== getmypid() || !is_resource($this->stream)) {
            return;
        }
        if (!$this->isSecure) { // Closing a TLS stream tells the peer already.
            stream_socket_shutdown($this->stream, STREAM_SHUT_RDWR);
        }
        fclose($this->stream);
    }

    /**
     * The files are read for each connection, so that renewed certificates need no restart.
     *
     * @param array{ca?: string, cert?: string, key?: string} $files
     */
    private function secure(string $host, array $files, float $deadline): void
    {
        foreach ($files as $name => $file) {
            if (!Warnings::capture(fn () => is_readable($file))) {
                throw new LinkFailure("cannot read the $name file $file", lasting: true);
            }
        }
        $options = [
            'verify_peer' => true,
            'verify_peer_name' => true,
            'peer_name' => $host,
            'SNI_enabled' => inet_pton($host) === false,
            'cafile' => $files['ca'] ?? null,
            'local_cert' => $files['cert'] ?? null,
            'local_pk' => $files['key'] ?? null,
        ];
        foreach (array_filter($options, fn ($value) => $value !== null) as $name => $value) {
            stream_context_set_option($this->stream, 'ssl', $name, $value);
        }
        $versions = STREAM_CRYPTO_METHOD_TLSv1_2_CLIENT | STREAM_CRYPTO_METHOD_TLSv1_3_CLIENT;
        $shakeHands = fn () => stream_socket_enable_crypto($this->stream, true, $versions);
        while (($secured = Warnings::capture($shakeHands, $warnings)) === 0) {
            if (Clock::nowMs() >= $deadline) {
                throw new LinkFailure('no answer to the TLS handshake');
            }
            $this->wait($deadline - Clock::nowMs());
        }
        if (str_contains($warnings, 'wrong version number')) {
            throw new LinkFailure('it does not speak TLS; use qd://, or check the port', lasting: true);
        }
        if (!$secured) {
            // PHP begins with "SSL: " where the connection broke, and says nothing where it just ended.
            $broke = $warnings === '' || str_starts_with($warnings, 'SSL: ');
            throw new LinkFailure(rtrim("the TLS handshake failed: $warnings", ': '), lasting: !$broke);
        }
    }

    private function closed(string $warnings): LinkFailure
    {
        $hint = match (true) {
            $this->hasHeard => '',
            $this->isSecure => ' (if it demands a client certificate, check cert and key in the URL)',
            default => ' (if it serves TLS, use qds://)',
        };
        return new LinkFailure(($warnings ?: 'the daemon closed the connection') . $hint);
    }
}
