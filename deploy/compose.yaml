# Brooklet and Mosquitto, running the example in rules/. Neither asks for credentials, so the ports are published
# to this machine only. See docs/installing.md.
name: brooklet

services:
  broker:
    image: eclipse-mosquitto:2
    restart: unless-stopped
    ports:
      - 127.0.0.1:1883:1883
    volumes:
      - ./mosquitto.conf:/mosquitto/config/mosquitto.conf:ro
      - broker:/mosquitto/data

  brooklet:
    build: ..
    restart: unless-stopped
    # So that it stops first, and can still deliver what its rules drain.
    depends_on:
      - broker
    stop_grace_period: 30s
    environment:
      BROOKLET_BROKER: tcp://broker:1883
      BROOKLET_ALLOW_ANONYMOUS: http
    ports:
      - 127.0.0.1:9081:9081
    volumes:
      - ../rules:/brooklet/rules:ro
      - data:/brooklet/data
    cap_drop:
      - ALL
    security_opt:
      - no-new-privileges:true

volumes:
  broker:
  data:
