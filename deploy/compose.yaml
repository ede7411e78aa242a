services:
  qd:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    image: qd:local
    environment:
      # The name by which other containers reach HTTP.
      QD_HTTP_HOST: qd
    # Published on loopback, because there is no TLS yet.
    ports:
      - 127.0.0.1:7733:7733
      - 127.0.0.1:7780:7780
    volumes:
      - state:/var/lib/qd
      # For `qd export`, `import` and `backup`, whose temporary files can be too large for memory.
      - scratch:/tmp
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    ulimits:
      nofile: 16384
    stop_grace_period: 30s
    restart: unless-stopped

volumes:
  state:
    name: qd-state
  scratch:
    name: qd-scratch
