# Build it with: docker build -t fieldhealth .
# It runs the scheduler on the project that is mounted at /project. Any other command can follow the image's name.
FROM python:3.11-slim

ARG EXTRAS=excel,delta,s3,gcs,azure,postgres,mysql,ui
COPY pyproject.toml README.md LICENSE /src/
COPY checks /src/checks
COPY fieldhealth /src/fieldhealth
RUN pip install --no-cache-dir "/src[$EXTRAS]"

# Any user can run it, so that it can be the one who owns the project's files.
ENV HOME=/tmp PYTHONUNBUFFERED=1
USER 1000:1000
WORKDIR /project
ENTRYPOINT ["fieldhealth"]
CMD ["schedule"]
