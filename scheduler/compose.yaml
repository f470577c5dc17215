# The scheduler and the web page, with their store in PostgreSQL. Write two lines into .env beside this file:
#   PROJECT=/path/to/the/folder/of/fieldhealth.yaml
#   STORE_PASSWORD=the output of: openssl rand -hex 24
# The project needs a name:, and store: ${STORE_URL}. Its other ${NAME}s go into .env too. Then run: docker compose up -d
name: fieldhealth

x-fieldhealth: &fieldhealth
  build: ..
  init: true # It passes signals on, and reaps the workers that have ended.
  restart: unless-stopped
  user: ${PROJECT_OWNER:-1000:1000} # The page edits the project's files.
  env_file: .env
  environment:
    STORE_URL: postgresql://fieldhealth:${STORE_PASSWORD:?}@store/fieldhealth
  volumes:
    - ${PROJECT:?}:/project
  depends_on:
    store:
      condition: service_healthy

services:
  scheduler:
    <<: *fieldhealth
    command: [schedule]

  page:
    <<: *fieldhealth
    command: [ui, --host, 0.0.0.0]
    ports:
      - 127.0.0.1:8462:8462 # Only this machine can reach it. Its token is in: docker compose logs page

  store:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: fieldhealth
      POSTGRES_PASSWORD: ${STORE_PASSWORD:?}
    volumes:
      - history:/var/lib/postgresql/data
    healthcheck:
      # By TCP, since a new server first starts on its socket alone, and then starts again.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, fieldhealth]
      interval: 5s
      retries: 24

volumes:
  history:
